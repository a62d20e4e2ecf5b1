-- What 3,000 users of an app did after signing up. Those who import data tend to invite a colleague and then upgrade,
-- and those who meet an error tend to ask for help and then cancel.
WITH users AS (
    SELECT range::INTEGER AS user_id, DATE '2026-01-01' + (range // 20)::INTEGER AS joined,
           list_transform(range(14), lambda i: md5_number_upper('user' || user_id || '/' || i) / 2 ^ 64) AS u,
           u[1] < 0.5 AS imports, u[2] < if(imports, 0.55, 0.1) AS invites,
           u[3] < 0.25 AS fails, u[4] < if(fails, 0.6, 0.08) AS asks
    FROM range(1, 3001)
), events AS (
    SELECT user_id, joined, unnest([
        {event: 'sign up', happens: true, days: 0},
        {event: 'watch tour', happens: u[5] < 0.4, days: 2 * u[6]},
        {event: 'import data', happens: imports, days: 1 + 4 * u[7]},
        {event: 'invite', happens: invites, days: 5 + 6 * u[8]},
        {event: 'error', happens: fails, days: 1 + 9 * u[9]},
        {event: 'ask for help', happens: asks, days: 2 + 9 * u[9] + 2 * u[10]},
        {event: 'upgrade', happens: u[11] < if(imports AND invites, 0.6, 0.08), days: 12 + 15 * u[12]},
        {event: 'cancel', happens: u[11] > if(fails AND asks, 0.6, 0.92), days: 14 + 15 * u[13]}
    ], recursive := true)
    FROM users
)
SELECT user_id, joined + floor(days)::INTEGER AS day, event
FROM events
WHERE happens
ORDER BY user_id ASC, day ASC, event ASC
