"""The application with marshmallow's own loops over a schema's fields."""

from saas.app import create_app
from saas.values.schemas import InputSchema, OutputSchema

del InputSchema._deserialize, OutputSchema._serialize
app = create_app()
