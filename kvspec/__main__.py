from kvspec.cli.main import app

app(prog_name="kvspec")
