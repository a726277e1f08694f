export { TokensvcClient } from "./client.js";
export { TokensvcError } from "./errors.js";
export type * from "./types.js";
