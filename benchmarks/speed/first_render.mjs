// Arguments: a URL, a model and words. Counts the words one after another, as an editor's first render does, and prints
// the milliseconds that took.
import { TokensvcClient } from "../../clients/typescript/dist/index.js";

const [url, id, ...words] = process.argv.slice(2);
const client = new TokensvcClient({
  url,
  timeoutMs: 30_000, // the round that warms up waits for a vocabulary to load
  // The client would go on with local estimates, which are quick.
  onError(error) {
    console.error(error);
    process.exit(1);
  },
});
const model = { id, maxInputTokens: 128_000 };
const started = performance.now();
for (const word of words) await client.provideTokenCount(model, word);
console.log(performance.now() - started);
client.dispose();
