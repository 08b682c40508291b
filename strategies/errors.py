"""The errors that end a run at the server."""


class FederationError(RuntimeError):
    """The run cannot continue."""


class BadSiteInput(FederationError):
    """The run cannot continue until a site's settings, files or installation are corrected."""
