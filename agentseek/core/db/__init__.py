"""The bridge from async code to the ORM, the ordered writer, and portable columns."""
