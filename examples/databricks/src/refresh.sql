CREATE TABLE IF NOT EXISTS daily_orders (day VARCHAR(10), orders INT);
DELETE FROM daily_orders WHERE day = :day;
INSERT INTO daily_orders VALUES (:day, CAST(:orders AS INT));
SELECT day, orders FROM daily_orders ORDER BY day;
