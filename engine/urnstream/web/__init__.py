"""The style and the chart library that the live page and the reports share."""
