"""The web server: serving, its guards, the login and the JSON API."""
