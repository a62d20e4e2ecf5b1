FROM recommend_for('rows', 'zone', 'kind');
CREATE VIEW history AS SELECT id % 3000 AS person, hash(id) % 9000 AS item, y, day FROM many;
FROM recommend_for('history', 'item', 'person', weight := 'y', time := 'day', repeats := true);
FROM topics('rows', 'body', 2);
FROM key_phrases('rows', 'body');
FROM key_phrases('rows', 'body', label := 'kind');
FROM near_duplicates('rows', 'body');
CREATE VIEW form_letters AS SELECT 'Thank you for your order, which will reach you within a week. Number ' || id AS body FROM rows;
FROM near_duplicates('form_letters', 'body');
