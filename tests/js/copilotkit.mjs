// Says one thing through CopilotKit's adapter, and answers an interrupt in the way that is named.
import { LangGraphAgent } from "@ag-ui/langgraph";

const [deploymentUrl, content, way] = process.argv.slice(2);
const agent = new LangGraphAgent({
  deploymentUrl,
  graphId: "shop",
  emitInterruptOutcome: way === "resume",
});
const runs = [];

async function run(parameters) {
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  runs.push(events);
}

agent.addMessage({ id: "first", role: "user", content });
await run({});
if (way === "command") {
  await run({ forwardedProps: { command: { resume: "yes" } } });
} else if (way === "resume") {
  const interruptId = agent.pendingInterrupts[0].id;
  await run({ resume: [{ interruptId, status: "resolved", payload: "yes" }] });
}
console.log(JSON.stringify({ runs, messages: agent.messages }));
