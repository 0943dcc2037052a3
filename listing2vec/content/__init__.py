"""What a listing's attributes say of it: its features, and the vector that they predict."""
