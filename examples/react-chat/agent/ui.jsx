// The server bundles this file, and the page loads it when the graph asks for a component.
import "./ui.css";

function Receipt({ item }) {
  return <p className="receipt">Ordered: {item}</p>;
}

export default { receipt: Receipt };
