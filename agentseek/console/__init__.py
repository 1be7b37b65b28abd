"""What the admin pages of all the apps share, and the overview."""
