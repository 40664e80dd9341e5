"""Single sign-on, by OpenID Connect's code flow with PKCE.

`routes.py` sends a browser to the provider and takes it back, `provider.py` gets the person's
claims, `claims.py` turns them into a name and roles, and `sessions.py` stores those on the bus.
From there on, a session is checked as a token is.
"""
