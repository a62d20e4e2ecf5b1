-- Notes whether the name stands for files: only those have a column file_index of their own to hide the outer one.
SELECT * EXCLUDE (__duckmine_probe)
FROM (
    SELECT (
        SELECT struct_extract({a: 1}, $note($name, typeof(file_index) || typeof(struct_pack(*COLUMNS(*)))))
        FROM $table WHERE false
    ) AS __duckmine_probe
    FROM (SELECT '' AS file_index) WHERE false
    UNION ALL BY NAME
    FROM query($plan($call, to_json($settings)::VARCHAR))
)
