FROM topics('rows', 'body', 2, reference := 'rows');
