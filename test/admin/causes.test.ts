import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { byCause, hasCause } from "../../src/admin/causes.js";
import { errorRecord } from "../../src/core/error-record.js";

const flat = ({ cause, errors = [], stack: _, ...own }) => [
  own,
  ...(cause ? flat(cause) : []),
  ...errors.flatMap(flat),
];
const chainOf = (thrown) =>
  flat(errorRecord(typeof thrown === "string" ? new Error(thrown) : thrown));
const error = (message, fields = {}) => Object.assign(new Error(message), fields);

const fetchFailed = (cause) => new TypeError("fetch failed", { cause });
const noHost = (host) => fetchFailed(error(`getaddrinfo ENOTFOUND ${host}`, { code: "ENOTFOUND" }));
const refused = (...addresses) =>
  fetchFailed(
    Object.assign(
      new AggregateError(
        addresses.map((at) => error(`connect ECONNREFUSED ${at}`, { code: "ECONNREFUSED" })),
      ),
      { code: "ECONNREFUSED" },
    ),
  );
const query = (statement, message, code) =>
  error(`Failed query: ${statement}\nparams: 1`, {
    query: statement,
    params: [1],
    cause: error(message, { code }),
  });
const zod = (value) => z.object({ email: z.email(), age: z.number() }).safeParse(value).error;

/** Each row is one cause, as real libraries word it. */
const CAUSES = {
  "axios 503": ["Request failed with status code 503"],
  "axios 404": ["Request failed with status code 404"],
  "axios 401": ["Request failed with status code 401"],
  "got 502": ["Response code 502 (Bad Gateway)"],
  "got 504": ["Response code 504 (Gateway Timeout)"],
  "ofetch 500": [
    '[POST] "https://acme.example/hooks/a": 500 Internal Server Error',
    '[POST] "https://hooks.globex.example/?id=9": 500 Internal Server Error',
  ],
  "a webhook's 410": [
    "Webhook to https://a.example/x returned 410",
    "Webhook to http://10.0.0.7:81 returned 410",
  ],
  "a webhook's 403": ["Webhook to https://a.example/x returned 403"],
  "a status only as a field": [error("Request failed", { response: { status: 429 } })],
  "another such status": [error("Request failed", { statusCode: 400 })],
  "the AWS SDK's": [error("UnknownError", { $metadata: { httpStatusCode: 403 } })],
  "an order's number, which is no status": [
    "Order 404 has no address",
    "Order 503 has no address",
    "Order 7 has no address",
  ],
  "OpenAI's rate limit": [
    "429 Rate limit reached for gpt-4o in organization org-AbCdEfGhIjKl on tokens per min (TPM): Limit 30000, Used 29000. Please try again in 1.2s.",
    "429 Rate limit reached for gpt-4o in organization org-q8Zr on tokens per min (TPM): Limit 30000, Used 28011. Please try again in 640ms.",
  ],
  "a JSON body": [
    '400 {"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 210000 tokens"},"request_id":"req_011"}',
    '400 {"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 300123 tokens"},"request_id":"req_abc"}',
  ],
  "another JSON body": [
    '400 {"type":"error","error":{"type":"invalid_request_error","message":"credit balance is too low"},"request_id":"req_2"}',
  ],
  "Stripe's missing customer": [
    "No such customer: 'cus_NffrFeUfNV'",
    "No such customer: 'cus_abcdefgh'",
  ],
  "Stripe's missing price": ["No such price: 'price_1MoBy5'"],
  "ids in letters": [
    "User VgKxQpLmZr was not found",
    "User cus_QwErTyUiOp was not found",
    "User 17 was not found",
    "User ada was not found",
  ],
  "a host that is gone": [noHost("shop.acme.example"), noHost("globex"), noHost("a-b.example")],
  "a refused connection": [refused("127.0.0.1:80", "::1:80"), refused("10.1.2.3:8443")],
  "a reset": [fetchFailed(error("read ECONNRESET", { code: "ECONNRESET" }))],
  "a duplicate email": [
    query(
      "insert into users values ($1)",
      'duplicate key value violates unique constraint "users_email_key"',
      "23505",
    ),
    query(
      "insert into users values ($1), ($2)",
      'duplicate key value violates unique constraint "users_email_key"',
      "23505",
    ),
  ],
  "a duplicate slug": [
    query(
      "insert into users values ($1)",
      'duplicate key value violates unique constraint "users_slug_key"',
      "23505",
    ),
  ],
  "a deadlock": [
    query("insert into users values ($1)", "deadlock detected", "40P01"),
    query("update orders", "deadlock detected", "40P01"),
  ],
  "nodemailer's 550": [
    "Can't send mail - all recipients were rejected: 550 5.1.1 <ada@acme.example>: Recipient address rejected",
    "Can't send mail - all recipients were rejected: 550 5.1.1 <g.hopper+x@navy.example>: Recipient address rejected",
  ],
  "nodemailer's 452": [
    "Can't send mail - all recipients were rejected: 452 4.2.2 <ada@acme.example>: Recipient address rejected",
  ],
  "a missing file": [
    "ENOENT: no such file or directory, open '/tmp/a/b.pdf'",
    "ENOENT: no such file or directory, open 'C:\\x\\y.csv'",
  ],
  "a missing email": [new TypeError("Cannot read properties of undefined (reading 'email')")],
  "a missing id": [new TypeError("Cannot read properties of undefined (reading 'id')")],
  "one function": [new TypeError("mailer.send is not a function")],
  "another function": [new TypeError("stripe.refund is not a function")],
  "zod's bad email": [zod({ email: "a", age: 1 }), zod({ email: "b c", age: 2 })],
  "zod's bad age": [zod({ email: "a@b.example", age: "1" })],
  "a uuid": [
    "Lock 7c9e6679-7425-40de-944b-e07fc1f90ae7 timed out after 5000ms",
    "Lock deadbeef-cafe-face-feed-abcdefabcdef timed out after 30s",
  ],
  ...Object.fromEntries(
    ["Unauthorized", "Forbidden", "Timeout", "Aborted", "Overloaded", "Conflict", "Gone"].map(
      (word) => [word, [word]],
    ),
  ),
  ...Object.fromEntries(
    [
      "Disk is full",
      "Card was declined",
      "Token has expired",
      "Quota is exceeded",
      "Address seems wrong",
      "Nobody came back",
      "Printer caught fire",
    ].map((text) => [text, [text]]),
  ),
};

const grouped = async (items) =>
  (await byCause(items)).map(({ items }) => items.map(({ cause }) => cause));

test("errors as libraries word them fall into one group for each cause", async () => {
  const items = Object.entries(CAUSES).flatMap(([cause, errors]) =>
    errors.map((thrown) => ({ cause, chain: chainOf(thrown) })),
  );
  const expected = Object.entries(CAUSES).map(([cause, errors]) => errors.map(() => cause));
  expect((await grouped(items)).sort()).toEqual(expected.sort());
});

test("words that look like any other are ids if there are many, and a key matches just its group", async () => {
  const word = fc.stringMatching(/^[a-z]{3,12}$|^[a-zA-Z]{10}$/);
  const wordings = [
    (a) => `No tenant named ${a} exists`,
    (a, b) => `Customer ${a} has no plan in the workspace ${b} yet`,
    (a) => `Could not reach ${a}.shop.example`,
    () => "No tenant was given here",
  ];
  await fc.assert(
    fc.asyncProperty(fc.uniqueArray(word, { minLength: 30, maxLength: 60 }), async (words) => {
      const items = wordings.flatMap((wording, cause) =>
        words.map((one, at) => ({ cause, chain: chainOf(wording(one, words.at(at - 1))) })),
      );
      const causes = await byCause(items);
      expect(
        causes.map(({ items }) => [...new Set(items.map(({ cause }) => cause))]).sort(),
      ).toEqual([[0], [1], [2], [3]]);
      for (const { key, items: own } of causes) {
        expect(items.filter(({ chain }) => hasCause(chain, key))).toEqual(own);
      }
    }),
    { seed: 15, numRuns: 20 },
  );
});

const groupsOf = async (messages) =>
  (await byCause(messages.map((text) => ({ chain: chainOf(text) })))).length;

test.for([
  "Could not charge order %: Card declined",
  "Order % Not Found",
  "Import rejected % rows",
  "% rows failed validation",
  'relation "tenant_%" does not exist',
  "用户%不存在",
])("a number that can look like a status does not split %s", async (wording) => {
  expect(await groupsOf([...Array(1_000).keys()].map((n) => wording.replace("%", `${n}`)))).toBe(1);
});

test("nor do ids that look like codes", async () => {
  const ids = fc.sample(fc.stringMatching(/^[A-Z]{8}$/), { seed: 15, numRuns: 500 });
  expect(await groupsOf(ids.map((id) => `Coupon ${id} is not valid`))).toBe(1);
  expect(await groupsOf(ids.map((id) => `No such user_${id.toLowerCase()} here`))).toBe(1);
  expect(
    await groupsOf(ids.slice(0, 20).map((id) => `No such customer: cus_${id.toLowerCase()}`)),
  ).toBe(1);
});

test.for([
  ...[
    '{"statusCode":%}',
    "Expected 200, got %",
    "Received % from upstream",
    "GET https://a.example/c: %",
    "status_code=%",
    "HTTP/2 %",
    "An HTTP status of % came back",
  ].map((wording) => [wording, ["503", "404", "401", "500", "502", "429", "403"]]),
  [
    "An API error occurred: %",
    [
      "invalid_auth",
      "channel_not_found",
      "ratelimited",
      "not_authed",
      "is_archived",
      "msg_too_long",
    ],
  ],
  ["%", ["用户123不存在", "订单456已取消"]],
  ['400 {"detail":"%"}', ["Not allowed", "Quota exceeded"]],
  ["Command exited with code %", ["1", "137"]],
  ["Cannot find module '%'", ["sharp", "@napi-rs/canvas"]],
  ["The variable % is not set", ["S3_BUCKET", "R2_SECRET"]],
])("what varies in %s tells causes apart", async ([wording, forms]) => {
  expect(await groupsOf(forms.map((form) => wording.replace("%", form)))).toBe(forms.length);
});

test("a long number that tells causes apart is kept, though others are read only once", async () => {
  const messages = ['{"code": 20003}', '{"code": 21211}', "No order 20003", "No order 21211"];
  const causes = await byCause(messages.map((message) => ({ chain: chainOf(message) })));
  expect(causes.map(({ items }) => items.length).sort()).toEqual([1, 1, 2]);
});
