"""Brings the generated part of the manual up to date."""

from tests.docs.reason_codes import PAGE, updated_page

if __name__ == "__main__":
    PAGE.write_text(updated_page())
