// Calls one method of the SDK's client, such as `runs.cancel`, with a JSON list of arguments.
import { Client } from "@langchain/langgraph-sdk";

const [apiUrl, path, list] = process.argv.slice(2);
const [group, method] = path.split(".");
const result = await new Client({ apiUrl })[group][method](...JSON.parse(list));
console.log(JSON.stringify(result ?? null));
