"""Survey tables: which columns describe a photo, and which photo a row names."""
