"""Feishu and Lark: requests from chats, and replies to them."""
