"""What the user is told: errors in their own terms, and progress bars."""
