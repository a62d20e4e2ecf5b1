-- Similarity and distance of two lists. These macros need no Python: `.read similarity.sql` works in any DuckDB 2.
-- None calls another, since a host may put them in a schema that is not on the search path.
-- `invoke(lambda __x, __y: ..., a, b)` evaluates each argument once. NaN is the greatest
-- number in DuckDB, so `list_max` finds it. `jaccard` asks `typeof`, since typed overloads cannot take aggregates.
-- `a[:]` makes a list of an array, which an inner lambda would copy for each of its members.

-- jaccard(a, b)
-- The Jaccard similarity: what two lists share, as a part of what either has. Lists of booleans, or of 0 and 1,
-- are flags by position, and a missing flag gives NULL. Lists of text are sets. Two empty inputs are alike (1).
-- For sets of numbers use `set_jaccard`. Two strings get DuckDB's own `jaccard`, of their characters.
-- Example: SELECT jaccard([1, 0, 1, 0], [1, 1, 0, 0]) AS flags, jaccard(['tea', 'jam'], ['tea']) AS sets
CREATE OR REPLACE TEMP MACRO jaccard(a, b) AS CASE
    WHEN typeof(a) || typeof(b) SIMILAR TO '(VARCHAR|JSON|"NULL"|ENUM\(.*\))+'
        THEN system.main.jaccard(a::VARCHAR, b::VARCHAR)
    WHEN typeof(a) || typeof(b) SIMILAR TO '.*(VARCHAR|UUID|ENUM\(.*\))\[.*'
        THEN invoke(lambda __x, __y: CASE
            WHEN __x IS NULL OR __y IS NULL THEN NULL
            ELSE coalesce(len(list_intersect(__x, __y))::DOUBLE / nullif(list_unique(__x || __y), 0), 1)
        END, a::VARCHAR[], b::VARCHAR[])
    ELSE invoke(lambda __x, __y: CASE
        WHEN __x IS NULL OR __y IS NULL THEN NULL
        WHEN len(list_filter(__x, lambda v: v * (v - 1) <> 0 AND NOT isnan(v)))
            + len(list_filter(__y, lambda v: v * (v - 1) <> 0 AND NOT isnan(v))) > 0
            THEN error('jaccard: a list holds numbers other than 0 and 1; for sets of numbers use set_jaccard.')
        WHEN len(__x) <> len(__y)
            THEN error('jaccard: the lists of flags differ in length; for sets of numbers use set_jaccard.')
        ELSE nullif(coalesce(list_dot_product(__x, __y) / nullif(
            list_dot_product(__x, __x) + list_dot_product(__y, __y) - list_dot_product(__x, __y), 0
        ), 1), 'nan')
    END,
        list_transform(a::DOUBLE[], lambda v: coalesce(v, 'nan')),
        list_transform(b::DOUBLE[], lambda v: coalesce(v, 'nan'))
    )
END;

-- jaccard_distance(a, b)
-- 1 minus `jaccard(a, b)`.
-- Example: SELECT jaccard_distance([true, false, true], [true, true, false])
CREATE OR REPLACE TEMP MACRO jaccard_distance(a, b) AS 1 - CASE
    WHEN typeof(a) || typeof(b) SIMILAR TO '(VARCHAR|JSON|"NULL"|ENUM\(.*\))+'
        THEN system.main.jaccard(a::VARCHAR, b::VARCHAR)
    WHEN typeof(a) || typeof(b) SIMILAR TO '.*(VARCHAR|UUID|ENUM\(.*\))\[.*'
        THEN invoke(lambda __x, __y: CASE
            WHEN __x IS NULL OR __y IS NULL THEN NULL
            ELSE coalesce(len(list_intersect(__x, __y))::DOUBLE / nullif(list_unique(__x || __y), 0), 1)
        END, a::VARCHAR[], b::VARCHAR[])
    ELSE invoke(lambda __x, __y: CASE
        WHEN __x IS NULL OR __y IS NULL THEN NULL
        WHEN len(list_filter(__x, lambda v: v * (v - 1) <> 0 AND NOT isnan(v)))
            + len(list_filter(__y, lambda v: v * (v - 1) <> 0 AND NOT isnan(v))) > 0
            THEN error('jaccard_distance: a list holds numbers other than 0 and 1; for sets of numbers use set_jaccard.')
        WHEN len(__x) <> len(__y)
            THEN error('jaccard_distance: the lists of flags differ in length; for sets of numbers use set_jaccard.')
        ELSE nullif(coalesce(list_dot_product(__x, __y) / nullif(
            list_dot_product(__x, __x) + list_dot_product(__y, __y) - list_dot_product(__x, __y), 0
        ), 1), 'nan')
    END,
        list_transform(a::DOUBLE[], lambda v: coalesce(v, 'nan')),
        list_transform(b::DOUBLE[], lambda v: coalesce(v, 'nan'))
    )
END;

-- set_jaccard(a, b)
-- The Jaccard similarity of two lists of any type, as sets: order, repeats and NULL members are ignored.
-- Example: SELECT set_jaccard([10, 20, 30], [30, 20, 20])
CREATE OR REPLACE TEMP MACRO set_jaccard(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    ELSE coalesce(len(list_intersect(__x, __y))::DOUBLE / nullif(list_unique(__x || __y), 0), 1)
END, a, b);

-- matching(a, b)
-- The share of positions at which two lists of any type agree. A missing value gives NULL.
-- Example: SELECT matching([1, 0, 1, 0], [1, 1, 0, 0])
CREATE OR REPLACE TEMP MACRO matching(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    WHEN len(__x) <> len(__y) THEN error('matching: the lists differ in length; give them one length.')
    WHEN list_count(__x) + list_count(__y) < 2 * len(__x) THEN NULL
    WHEN typeof((__x || __y)[1]) IN ('FLOAT', 'DOUBLE') AND list_max(__x || __y)::VARCHAR LIKE '%nan' THEN NULL
    ELSE coalesce(list_avg(list_transform(list_zip(__x, __y), lambda v: (v[1] = v[2])::INTEGER)), 1)
END, a[:], b[:]);

-- matching_distance(a, b)
-- 1 minus `matching(a, b)`.
-- Example: SELECT matching_distance(['red', 'small'], ['red', 'large'])
CREATE OR REPLACE TEMP MACRO matching_distance(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    WHEN len(__x) <> len(__y) THEN error('matching_distance: the lists differ in length; give them one length.')
    WHEN list_count(__x) + list_count(__y) < 2 * len(__x) THEN NULL
    WHEN typeof((__x || __y)[1]) IN ('FLOAT', 'DOUBLE') AND list_max(__x || __y)::VARCHAR LIKE '%nan' THEN NULL
    ELSE coalesce(list_avg(list_transform(list_zip(__x, __y), lambda v: (v[1] <> v[2])::INTEGER)), 0)
END, a[:], b[:]);

-- euclidean_distance(a, b)
-- The straight-line distance between two lists of numbers. A missing value gives NULL.
-- Example: SELECT euclidean_distance([0, 0], [3, 4])
CREATE OR REPLACE TEMP MACRO euclidean_distance(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    WHEN len(__x) <> len(__y) THEN error('euclidean_distance: the lists differ in length; give them one length.')
    WHEN list_distance(__x, __y) BETWEEN 1e-140 AND 1e140 THEN list_distance(__x, __y)
    WHEN isnan(list_max(__x || __y)) THEN NULL
    WHEN isinf(list_max(__x || __y)) OR isinf(list_min(__x || __y))
        THEN error('euclidean_distance: a list holds an infinity; filter those rows out or make it NULL.')
    -- The squares overflowed or vanished, which they do not in other units.
    WHEN list_distance(__x, __y) > 1
        THEN sqrt(list_sum(list_transform(list_zip(__x, __y), lambda v: ((v[1] - v[2]) / 2 ^ 600) ^ 2))) * 2 ^ 600
    ELSE coalesce(
        sqrt(list_sum(list_transform(list_zip(__x, __y), lambda v: ((v[1] - v[2]) * 2 ^ 600) ^ 2))) / 2 ^ 600, 0
    )
END,
    list_transform(a::DOUBLE[], lambda v: coalesce(v, 'nan')),
    list_transform(b::DOUBLE[], lambda v: coalesce(v, 'nan'))
);

-- manhattan_distance(a, b)
-- The sum of the absolute differences between two lists of numbers. A missing value gives NULL.
-- Example: SELECT manhattan_distance([0, 0], [3, 4])
CREATE OR REPLACE TEMP MACRO manhattan_distance(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    WHEN len(__x) <> len(__y) THEN error('manhattan_distance: the lists differ in length; give them one length.')
    WHEN list_count(__x) + list_count(__y) < 2 * len(__x) THEN NULL
    ELSE invoke(lambda __sum: CASE
        WHEN isfinite(__sum) THEN __sum
        WHEN isnan(list_max(__x || __y)) THEN NULL
        WHEN isinf(list_max(__x || __y)) OR isinf(list_min(__x || __y))
            THEN error('manhattan_distance: a list holds an infinity; filter those rows out or make it NULL.')
        ELSE __sum
    END, coalesce(list_sum(list_transform(list_zip(__x, __y), lambda v: abs(v[1] - v[2]))), 0))
END, a::DOUBLE[], b::DOUBLE[]);

-- cosine_distance(a, b)
-- 1 minus the cosine of the angle between two lists of numbers, from 0 to 2. A missing value gives NULL.
-- A list of zeros has no direction: it is at 0 from another such list, and at 1 from all others.
-- Example: SELECT cosine_distance([5, 0], [5, 1])
CREATE OR REPLACE TEMP MACRO cosine_distance(a, b) AS invoke(lambda __x, __y: CASE
    WHEN __x IS NULL OR __y IS NULL THEN NULL
    WHEN len(__x) <> len(__y) THEN error('cosine_distance: the lists differ in length; give them one length.')
    WHEN list_dot_product(__x, __x) BETWEEN 1e-140 AND 1e140
        AND list_dot_product(__y, __y) BETWEEN 1e-140 AND 1e140 THEN list_cosine_distance(__x, __y)
    WHEN isnan(list_max(__x || __y)) THEN NULL
    WHEN isinf(list_max(__x || __y)) OR isinf(list_min(__x || __y))
        THEN error('cosine_distance: a list holds an infinity; filter those rows out or make it NULL.')
    -- Dividing by the largest magnitude keeps the squares in range.
    ELSE invoke(lambda __top_x, __top_y: CASE
        WHEN __top_x = 0 OR __top_y = 0 THEN (__top_x <> __top_y)::DOUBLE
        ELSE list_cosine_distance(
            list_transform(__x, lambda v: v / __top_x), list_transform(__y, lambda v: v / __top_y)
        )
    END, greatest(list_max(__x), -list_min(__x), 0), greatest(list_max(__y), -list_min(__y), 0))
END,
    list_transform(a::DOUBLE[], lambda v: coalesce(v, 'nan')),
    list_transform(b::DOUBLE[], lambda v: coalesce(v, 'nan'))
);
