"""The price table: genai-prices' data, with a file of policy's over it."""
