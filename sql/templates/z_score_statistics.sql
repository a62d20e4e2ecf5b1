-- Each column is scaled by a power of two near its range, so no size of number overflows, and is shifted by roughly its
-- mean, so its squares do not cancel. Plain sums then serve, which are several times quicker than `stddev_samp`.
WITH frames AS (SELECT $grp AS grp, count(*), $frames FROM $input input GROUP BY ALL)
SELECT frames.*, moments.* EXCLUDE (grp)
FROM frames JOIN (
    SELECT $grp AS grp, count(*) AS size, $moments
    FROM (SELECT input.grp, $offsets FROM $input input JOIN frames ON $grp IS NOT DISTINCT FROM frames.grp) input
    GROUP BY ALL
) moments ON frames.grp IS NOT DISTINCT FROM moments.grp
