// Runs after the set-up snippet, whose names it uses. Takes a scenario and prints the replies, both as JSON.
import { Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const scenario = JSON.parse(process.argv[1]);
const mcp = scenario.mcp ? await connectMcp() : undefined;
const tools = { ...(await mcp?.tools()) };
if (scenario.own_tool) {
  tools.calendar = tool({ inputSchema: z.object({ day: z.string() }), execute: ({ day }) => `Skiing on ${day}` });
}
if (scenario.built_in_search && scenario.api === "responses") {
  tools.web_search = openai.tools.webSearch();
} else if (scenario.built_in_search) {
  tools.web_search = anthropic.tools.webSearch_20250305();
  tools.web_fetch = anthropic.tools.webFetch_20250910();
}
const forecast = Output.object({ schema: z.object({ city: z.string(), celsius: z.number() }) });

async function whole(options) {
  const result = await generateText(options);
  return [result, result.text];
}

async function streamed(options) {
  const result = streamText(options);
  let text = "";
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
    if (part.type === "text-delta") text += part.text;
  }
  return [result, text];
}

const history = [];
const replies = [];
for (const question of scenario.questions) {
  history.push({ role: "user", content: question });
  const [result, text] = await (scenario.stream ? streamed : whole)({
    model: { chat, responses, messages }[scenario.api],
    messages: history,
    tools,
    output: scenario.structured ? forecast : undefined,
    providerOptions: scenario.structured === "format" ? { anthropic: { structuredOutputMode: "outputFormat" } } : {},
    stopWhen: stepCountIs(5),
    maxRetries: 0,
  });
  history.push(...(await result.responseMessages));
  const parts = (await result.steps).flatMap((step) => step.content);
  replies.push({
    output: scenario.structured ? await result.output : text,
    cited: parts.filter((part) => part.type === "source").map((source) => source.url),
    searches: parts.filter((part) => part.type === "tool-result" && part.providerExecuted).length,
  });
}
await mcp?.close();
console.log(JSON.stringify(replies));
