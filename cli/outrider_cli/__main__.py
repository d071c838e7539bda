from outrider_cli.main import app

app(prog_name="outrider")
