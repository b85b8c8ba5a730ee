-- The keys that `podtailor sizes --forget` has asked the observer to forget.
CREATE TABLE forgotten (key INTEGER PRIMARY KEY);
