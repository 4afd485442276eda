CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    customer_name TEXT NOT NULL,
    customer_email TEXT NOT NULL,
    total TEXT NOT NULL,
    placed_on TEXT NOT NULL
);
CREATE INDEX orders_by_date ON orders (placed_on);

CREATE TABLE notes (
    id INTEGER PRIMARY KEY,
    order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
    body TEXT NOT NULL
);

CREATE VIEW daily_orders AS
SELECT placed_on, count(*) AS orders FROM orders GROUP BY placed_on;

PRAGMA user_version = 1;
