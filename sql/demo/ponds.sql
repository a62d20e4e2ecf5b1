-- 340 water samples with some readings missing. Algae thrive on phosphate in slow water, and suffer from salt.
WITH draws AS (
    SELECT range::INTEGER AS id,
           list_transform(range(14), lambda i: md5_number_upper('pond' || id || '/' || i) / 2 ^ 64) AS u
    FROM range(1, 341)
), water AS (
    SELECT id, u,
           ['spring', 'summer', 'autumn', 'winter'][1 + floor(4 * u[1])::INTEGER] AS season,
           ['slow', 'medium', 'fast'][1 + floor(3 * u[2])::INTEGER] AS flow,
           7.9 + 1.2 * (u[3] + u[4] - 1) AS ph,
           exp(3.8 + 2 * (u[5] + u[6] - 1)) AS phosphate,
           phosphate * (0.55 + 0.25 * u[7]) AS orthophosphate,
           exp(3.2 + 1.6 * (u[8] - 0.5)) AS chloride,
           11 - 3 * u[9] - phosphate / 100 AS oxygen
    FROM draws
)
SELECT id, season, flow,
       round(ph, 2) AS ph,
       CASE WHEN u[10] > 0.03 THEN round(oxygen, 1) END AS oxygen,
       CASE WHEN u[11] > 0.06 THEN round(chloride, 1) END AS chloride,
       round(orthophosphate, 1) AS orthophosphate,
       CASE WHEN u[12] > 0.05 THEN round(phosphate, 1) END AS phosphate,
       round(greatest(0, 16 + 0.16 * phosphate + if(flow = 'slow' AND phosphate > 50, 18, 0) - 0.3 * chloride
                         + 12 * (u[13] + u[14] - 1)), 1) AS algae
FROM water
