// Uses OpenClaw's own client against the gateway whose address and token are the arguments.
import { GatewayClient } from "@openclaw/gateway-client";
import { PROTOCOL_VERSION } from "@openclaw/gateway-protocol/version";

const [url, token] = process.argv.slice(2);
const hello = Promise.withResolvers();
const seen = { events: [] };
const client = new GatewayClient({
  url,
  token,
  minProtocol: PROTOCOL_VERSION,
  maxProtocol: PROTOCOL_VERSION,
  onHelloOk: hello.resolve,
  onConnectError: hello.reject,
  onEvent: (event) => seen.events.push(event),
});

client.start();
seen.hello = await hello.promise;
seen.status = await client.request("status", {});

seen.subscribed = await client.request("sessions.messages.subscribe", { key: "a" });
const { runId } = await client.request("sessions.send", { key: "a", message: "one" });
seen.waited = await client.request("agent.wait", { runId });

const run = (message, options) =>
  client.request("agent", { sessionKey: "a", message, idempotencyKey: message }, options);
seen.final = await run("two", { expectFinal: true });
seen.failed = await run("fail", { expectFinal: true });
seen.accepted = await run("hold");
seen.late = await client.request("agent.wait", { runId: "hold", timeoutMs: 10 });

await client.request("chat.send", { sessionKey: "a", message: "/stop", idempotencyKey: "stop" });
seen.stopped = await client.request("agent.wait", { runId: "hold", timeoutMs: 0 });
seen.unsubscribed = await client.request("sessions.messages.unsubscribe", { key: "a" });

client.stop();
console.log(JSON.stringify(seen));
