CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    email TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL
);

CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    customer_id INTEGER NOT NULL REFERENCES customers (id),
    total_cents INTEGER NOT NULL,
    placed_on TEXT NOT NULL
);
CREATE INDEX orders_by_date ON orders (placed_on);
CREATE INDEX orders_by_customer ON orders (customer_id);

CREATE TABLE notes (
    id INTEGER PRIMARY KEY,
    order_id INTEGER NOT NULL REFERENCES orders (id) ON DELETE CASCADE,
    body TEXT NOT NULL
);

CREATE VIEW daily_orders AS
SELECT placed_on, count(*) AS orders FROM orders GROUP BY placed_on;

PRAGMA user_version = 2;
