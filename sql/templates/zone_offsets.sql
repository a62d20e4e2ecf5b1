-- The connection's time zone, by DuckDB's own calendar: the seconds that its clocks are ahead of UTC from each second on.
-- It is asked once a week from 1900 to 2200, and each week with a change is halved down to one second.
WITH weeks AS (
    SELECT second, $ahead_at_second AS ahead FROM range(-2_208_988_800, 7_258_118_400, 604_800) weeks(second)
), changes AS (
    FROM weeks QUALIFY ahead IS DISTINCT FROM lag(ahead) OVER (ORDER BY second ASC)
)
SELECT ahead, list_reduce(
    [1::BIGINT << (19 - power) FOR power IN range(20)],
    lambda since, leap: if(leap + second - since < 604_800 AND $ahead_a_leap_earlier = ahead, since - leap, since),
    second
) AS since
FROM changes
