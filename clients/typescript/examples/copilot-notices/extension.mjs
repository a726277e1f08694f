import { joinSession } from "@github/copilot-sdk/extension";
import { TokensvcClient } from "tokensvc";

const session = await joinSession();
const tokens = new TokensvcClient();

session.on(async (event) => {
  for (const { message, level, ephemeral } of await tokens.observeEvents(session.sessionId, { events: [event] })) {
    await session.log(message, { level, ephemeral });
  }
});
