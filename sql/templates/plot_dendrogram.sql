-- The top of each tree: its last merges and their children. A tree of n leaves has the root 2n - 1.
WITH roots AS (
    SELECT grp, max(node) AS root, if(root < 2 * $most_leaves, $most_leaves, $branches) AS shown
    FROM __duckmine_input
    GROUP BY grp
)
SELECT input.*
FROM __duckmine_input input JOIN roots ON input.grp IS NOT DISTINCT FROM roots.grp
WHERE parent IS NULL OR parent > root - shown + 1
