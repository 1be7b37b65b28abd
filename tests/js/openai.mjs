// Holds a conversation of two turns with OpenAI's client, the second one streamed.
import OpenAI from "openai";

const [baseURL, model] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "unused" });
const messages = [{ role: "user", content: "one" }];
const first = await client.chat.completions.create({ model, messages });
messages.push(first.choices[0].message, { role: "user", content: "two" });
const stream = client.chat.completions.stream({ model, messages, stream_options: { include_usage: true } });
const turns = [first, await stream.finalChatCompletion()];
console.log(JSON.stringify(turns.map((x) => ({ text: x.choices[0].message.content, usage: x.usage }))));
