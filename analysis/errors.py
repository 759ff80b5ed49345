"""Errors whose message is meant for the user, without a traceback."""


class AnalysisError(ValueError):
    """The input cannot be analysed; the message names the cause."""


class TrackingError(AnalysisError):
    """MLflow did not answer, or refused. The same call can be tried again later."""
