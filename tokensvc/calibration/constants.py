"""The thresholds of learning, each with its reason. `benchmarks.ablation` shows what a change to one does."""

HOUR = 3_600_000  # times are in milliseconds
WEEK = 7 * 24 * HOUR

# The error that is expected of an estimate.

# Hosts add prompts that no rule knows, and agents add reminders that their logs do not show. The bound needs both
# figures to hold 99 times in 100 on recorded calls: the tokens on short ones, the share on agents' long ones. A history
# that differs by less than that share is the same one, with another date or reminder.
NOISE_TOKENS = 110.0
NOISE_SHARE = 0.003
NEW_KIND_TOKENS = 400  # a prompt that can come with tools, system text or settings that a route has not seen
MARKUP_STDDEV = 2.0  # tokens by which a turn's markup varies, even with the right tokenizer
USUAL_TEXT_ERROR = 0.02  # what slopes leave unexplained of a text, where the tokenizer is not the gateway's own
# How far a gateway's slopes may lie from the prior: one standard deviation, in tokens for each unit. Tokenizers agree
# on English to about a tenth, and on other scripts hardly at all: a small vocabulary spends up to a token on a byte.
# Stored anchors follow the order of these keys, so it must not change.
PRIOR_STDDEVS = {
    "content": 0.1,
    "messages": 3.0,
    "calls": 10.0,
    "digits": 0.3,
    "line_breaks": 0.2,
    "non_ascii": 0.2,
    "accented": 0.5,
    "han_kana": 0.5,
    "hangul": 0.5,
    "indic": 0.5,
}
# The most that a bad count or another backend is taken to explain, as a share of the real size. So a request this near
# to a limit may be over it, a larger jump has another cause, and an editor's margin need be no wider.
MAX_ERROR_SHARE = 0.2

# Judging a report.

BOUND_STDDEVS = 3.0  # the bound lies this far above the estimate, and a miss beyond it is a jump
OUTLIER_STDDEVS = 8.0  # real misses have long tails, so a jump is set aside only from here on
JUMP_WEIGHT = 0.3  # the vote of a report that has jumped, so it takes four of them to outvote one that has not
MAX_CALLER_VOTES = 3.0  # on the slopes; the prior has one, so a caller can teach a route but not drown out others
MAX_OFFSET = 100_000  # a report that exceeds its request by more is no size; the most in agents' logs is 69,000
# A client that obeys a count never sends the call that would correct it. So an offset and its margin may take only a
# share of the limit: the first until a second report confirms the offset.
MAX_UNCONFIRMED_SHARE = 0.5
MAX_CONFIRMED_SHARE = 0.85
MAX_LATENESS = 60_000  # by which the clocks of replicas may differ; a report that is later comes from an old log

# Jumps that the bound covers.

MAX_EXTRA_TOKENS = 5000.0  # assumed of a prompt that a second backend adds; covering more would cost every call
MAX_GROWTH = 3.0  # a jump on a small request says little about one that is many times as large
HEADROOM = 1.3  # the next jump can be somewhat larger than those that were seen

# Drift.

MIN_DRIFT_REPORTS = 4  # that are off; fewer cannot show both a slope and an offset, and check them
MIN_DRIFT_WITNESSES = 3  # conversations, and callers; one that agreed with the route before counts twice
MAX_DRIFT_CHANCE = 2e-4  # that so many are off by luck, on a route with two backends or a faulty caller

# Refusals and editors.

MIN_GUESSED_FROM = 1000  # no model's window is smaller, so a refusal of fewer tokens has another cause
GUESSED_SHARE = 0.95  # of a refused size, when no success is near it: the least cut that changes anything
MAX_INFLATION = 2.0  # beyond it, an editor would summarize a history that takes under half of its window
INFLATION_LASTS = HOUR // 4  # long enough for an editor to summarize
REVISION_STEP = 0.01  # a smaller change of the slopes is not worth making every editor count again

# What a route remembers.

# What counts as lately, for offsets, the mix of text, rewritten turns and the age of the slopes' fit: enough reports to
# outvote a few faulty ones, and few enough to follow a change.
FEW_REPORTS = 9
MAX_KEPT = 100  # of reports, steps, clients, kinds of request and refusals: it bounds a route's memory
MAX_ANCHORS = 8192  # conversations, which take about 2 MB to store
MAX_INFLATED_CLIENTS = 1000  # a whole team can be refused at once when a limit falls
KEPT_PREFIXES = 4  # so a request still finds its conversation after its last three messages were rewritten
