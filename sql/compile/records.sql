FROM near_duplicates('rows', ['body', 'zone', 'amount', 'day']);
FROM link_records('rows', ['body', 'zone'], 'id', by := 'kind');
FROM link_records('rows', ['body', 'zone', 'day'], 'id', reference := 'rows', one_to_one := true);
