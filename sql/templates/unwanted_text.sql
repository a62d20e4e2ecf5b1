(
    SELECT * REPLACE ($numbers) FROM $source
    WHERE (
        SELECT error($explain($names, list(value)))::BOOLEAN
        FROM (SELECT DISTINCT $column::VARCHAR COLLATE C AS value FROM $source WHERE $column IS NOT NULL LIMIT 1_000_000)
    )
)
