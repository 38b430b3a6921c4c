import pytest


@pytest.fixture
def skip_plotting(monkeypatch):
    """Omit the learning curve, which takes longer to plot than a short run takes to train."""
    monkeypatch.setattr("creaturegym.trainers.train.plot_learning_curve", lambda *_: None)
