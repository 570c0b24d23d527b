"""The pull-request bot: what it says and decides, and the forges on which it does so."""
