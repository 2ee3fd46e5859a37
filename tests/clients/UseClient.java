import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** A fit through Java's default client, which offers HTTP/2. The argument is the service's URL. */
public class UseClient {
    public static void main(String[] arguments) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(arguments[0] + "/v1/fit"))
            .header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString("{\"x\": [1, 2, 3], \"y\": [2, 4, 7]}"))
            .build();
        var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200 || !reply.body().contains("\"converged\":true")) {
            throw new AssertionError(reply.body());
        }
        System.out.println("Java: " + reply.body().substring(0, 60) + "...");
    }
}
