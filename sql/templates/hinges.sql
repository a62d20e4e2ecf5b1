-- Tukey's hinges of x, as R's fivenum: a hinge lies at depth floor((n + 3) / 2) / 2 from either end. To need little
-- memory, values are counted in buckets, and only the buckets that hold a hinge or the median are sorted. Buckets are
-- narrowest near a typical value, whose choice changes no answer.
WITH centre AS MATERIALIZED (
    SELECT reservoir_quantile(x, 0.5) AS typical FROM __duckmine_input
), bucketed AS NOT MATERIALIZED (
    SELECT grp, x, if(x = typical, 0, sign(x - typical) * floor(128 * (log2(abs(x - typical)) + 1100))) AS bucket
    FROM __duckmine_input, centre
    WHERE x IS NOT NULL
), buckets AS (
    SELECT grp, bucket, count(*) AS size, sum(size) OVER (PARTITION BY grp ORDER BY bucket ASC) - size AS below,
           sum(size) OVER (PARTITION BY grp) AS n
    FROM bucketed
    GROUP BY grp, bucket
), marked AS (
    -- Through a list, DuckDB takes them for one row, and so does not make its hash table of the input.
    SELECT unnest(list(marking), max_depth := 2)
    FROM (SELECT *, (n + 3) // 2 * 0.5::DOUBLE AS depth, [depth, (n + 1) * 0.5::DOUBLE, n + 1 - depth] AS marks FROM buckets) marking
    WHERE list_bool_or([mark > below AND mark < below + size + 1 FOR mark IN marks])
), runs AS (
    SELECT marked.grp, marked.bucket, x, count(*) AS copies, any_value(marks) AS places,
           any_value(below) + sum(copies) OVER (PARTITION BY marked.grp, marked.bucket ORDER BY x ASC) AS last_place
    FROM bucketed JOIN marked ON bucketed.grp IS NOT DISTINCT FROM marked.grp AND bucketed.bucket = marked.bucket
    GROUP BY marked.grp, marked.bucket, x
), near_marks AS (
    SELECT grp, x, [place > last_place - copies AND place < last_place + 1 FOR place IN places] AS near FROM runs
)
SELECT grp, min(x) FILTER (near[1]) / 2 + max(x) FILTER (near[1]) / 2 AS q1,
       min(x) FILTER (near[2]) / 2 + max(x) FILTER (near[2]) / 2 AS median,
       min(x) FILTER (near[3]) / 2 + max(x) FILTER (near[3]) / 2 AS q3,
       least(1e-12 * abs(median), 0.25) AS rounding,  -- values this near are equal, as in kernels/rounding.py
       q1 - greatest(1.5 * (q3 - q1), rounding) AS lower_fence, q3 + greatest(1.5 * (q3 - q1), rounding) AS upper_fence
FROM near_marks
GROUP BY grp
