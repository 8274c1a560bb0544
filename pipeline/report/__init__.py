"""The pages and tables that show a run: the report, the audit's page, margins and next steps."""
