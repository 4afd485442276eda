INSERT INTO orders VALUES
    (1, 'Corner Bakery', 'bakery@example.com', '19.99', '2024-03-01'),
    (2, 'Harbour Books', 'books@example.com', '1,204.5', '2024-03-01'),
    (4, 'Corner Bakery Ltd', ' Bakery@Example.com', '7', '2024-03-09'),
    (5, 'Harbour Bookshop', 'books@example.com', '-0.35', '2024-02-27'),
    (6, 'Test Account', 'test@example.com', '0.00', '2024-03-10');
INSERT INTO notes VALUES (1, 2, 'Deliver to the back door.'), (2, 5, 'Refund for a torn cover.');
DELETE FROM orders WHERE id = 6;
