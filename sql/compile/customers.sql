CREATE VIEW visits AS SELECT id % 50 AS person, day, amount FROM rows;
FROM lifetime_value('visits', 'person', 'day', 'amount', INTERVAL 1 YEAR);
FROM survival_curve('rows', 'x', 'hit');
