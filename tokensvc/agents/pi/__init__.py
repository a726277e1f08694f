"""pi. No variable names its URL, so `run` cannot redirect it, and only its logs are read."""

from pathlib import Path

from tokensvc.agents.agent import Agent, folder_in


class Pi(Agent):
    name = "pi"
    title = "pi"
    log_reader = "tokensvc.agents.pi.log:PiReader"

    def usual_logs(self) -> list[Path]:
        own = folder_in("PI_CODING_AGENT_DIR", ".pi/agent")
        return [folder_in("PI_CODING_AGENT_SESSION_DIR", own / "sessions")]
