/** Why a call to the service failed. The client hands these to `onError` and never throws them. */
export class TokensvcError extends Error {
  override readonly name = "TokensvcError";

  constructor(
    message: string,
    /** The HTTP status; undefined when no answer came. */
    readonly status?: number,
    /** The input that is at fault, when one is. */
    readonly field?: string,
  ) {
    super(message);
  }
}
