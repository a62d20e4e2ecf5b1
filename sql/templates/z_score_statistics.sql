-- Moments are taken in units of half the range, from its middle, so no size of number overflows or cancels.
WITH ranges AS (SELECT grp, $ranges FROM $input GROUP BY grp)
SELECT ranges.*, moments.* EXCLUDE (grp)
FROM ranges JOIN (
    SELECT input.grp, $moments
    FROM $input input JOIN ranges ON input.grp IS NOT DISTINCT FROM ranges.grp
    GROUP BY input.grp
) moments ON ranges.grp IS NOT DISTINCT FROM moments.grp
