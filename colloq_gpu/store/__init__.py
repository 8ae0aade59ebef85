"""Private. SQLite and its numbered migrations. The service is the only writer."""

from pathlib import Path

from .choices import CardChoices
from .claims import Claims
from .database import Database
from .reservations import Reservations
from .tokens import Tokens


class Store:
    def __init__(self, path: Path) -> None:
        database = Database(path)
        self.transaction = database.transaction
        self.close = database.close
        self.claims = Claims(database)
        self.reservations = Reservations(database)
        self.card_choices = CardChoices(database)
        self.tokens = Tokens(database)
