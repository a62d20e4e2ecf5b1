-- The first, last, lowest and highest point in each column of pixels, which draw the same line as all the points
-- (Jugel and others, "M4", 2014). Points are joined in order of x, then of turn.
WITH points AS ($points), extent AS (
    SELECT min(x) AS low, nullif(max(x) - low, 0) AS span FROM points
), corners AS (
    SELECT grp, unnest([min({x: x, turn: turn, y: y}), max({x: x, turn: turn, y: y}),
                        min({y: y, x: x, turn: turn}), max({y: y, x: x, turn: turn})]) AS corner
    FROM points, extent
    GROUP BY grp, floor((x - low) / span * 2000)
)
SELECT DISTINCT grp, corner.x, corner.turn, corner.y FROM corners
