"""The matrix instructions: their forms, and which lane holds which element."""
