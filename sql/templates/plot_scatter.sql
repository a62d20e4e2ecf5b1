-- The distinct points with their counts. When there are too many, each is first moved to the nearest node of a grid.
-- Whole numbers get whole steps, or the picture would be striped.
WITH extent AS (
    SELECT count(*) > $most_points AS dense, min(x) AS x_low, min(y) AS y_low,
           coalesce(nullif(max(x) - x_low, 0), greatest(abs(x_low), 1)) / $across AS x_rough,
           coalesce(nullif(max(y) - y_low, 0), greatest(abs(y_low), 1)) / $down AS y_rough,
           if(bool_and(x = floor(x)), ceil(x_rough), x_rough) AS x_step,
           if(bool_and(y = floor(y)), ceil(y_rough), y_rough) AS y_step,
           min(shade) AS shade_low, nullif(max(shade) - shade_low, 0) / 1024 AS shade_step,
           (SELECT count(DISTINCT shade) > $few FROM __duckmine_input) AS graded
    FROM __duckmine_input
), points AS (
    -- Shades are averaged as integers, whose sum does not depend on the order of the rows.
    SELECT $key AS grp,
           if(dense, round((x - x_low) / x_step), x) AS x, if(dense, round((y - y_low) / y_step), y) AS y,
           count(*) AS n, avg(round((shade - shade_low) / shade_step)::INTEGER) AS steps
    FROM __duckmine_input, extent
    GROUP BY 1, 2, 3
)
SELECT points.*, extent.*, CASE WHEN graded THEN shade_low + steps * shade_step END AS shade FROM points, extent
