-- The keys by which an item of wide baskets is matched. A basket's item has its level's value, or its text if that is a
-- word in a text column. A rule's item has both, and true or false has all its spellings.
SELECT item AS value, item::VARCHAR AS text, unnest(keys) AS key
FROM (
    SELECT item, name || '=' || level AS as_text, name || '#' || $value AS as_value,
           CASE WHEN NOT $is_known THEN [if(name IN $typed OR regexp_matches(level, '\d'), as_value, as_text)]
                WHEN level = 'true' THEN [as_value] || [name || '=' || word FOR word IN ['true', 't', 'yes', 'y']]
                WHEN level = 'false' THEN [as_value] || [name || '=' || word FOR word IN ['false', 'f', 'no', 'n']]
                ELSE [as_text, as_value] END AS keys
    FROM (SELECT item, $name AS name, $level AS level FROM (SELECT DISTINCT item::VARCHAR AS item FROM $items))
)
